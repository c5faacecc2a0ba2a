package main

import (
	"crypto/subtle"
	"net/http"

	"github.com/gin-gonic/gin"
)

type account struct {
	password, token, plan string
	admin                 bool
}

// accounts stands in for a database.
var accounts = map[string]account{
	"free@example.com":  {password: "free-password", token: "free-token", plan: "free"},
	"pro@example.com":   {password: "pro-password", token: "pro-token", plan: "pro"},
	"admin@example.com": {password: "admin-password", token: "admin-token", plan: "pro", admin: true},
}

func authenticate(c *gin.Context) {
	for email, account := range accounts {
		if sameSecret(c.GetHeader("Authorization"), "Bearer "+account.token) {
			c.Set("user", email)
			return
		}
	}
	c.AbortWithStatusJSON(http.StatusUnauthorized, gin.H{"error": "unknown_token"})
}

func requireAdmin(c *gin.Context) {
	if !accounts[c.GetString("user")].admin {
		c.AbortWithStatusJSON(http.StatusForbidden, gin.H{"error": "forbidden"})
	}
}

func sameSecret(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }
