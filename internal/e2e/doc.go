// Package e2e tests ginlimit with other people's code and with real programs.
// It is apart from the root package, whose tests' imports enter every user's go.sum.
package e2e
