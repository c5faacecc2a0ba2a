unleash:
  # Most internal packages are tested through the public API, so each mutant gets every test.
  integration: true
  coverpkg: ./...
  timeout-coefficient: 3
  threshold:
    efficacy: 95
  # The root package and the internal ones that it is built on.
  exclude-files:
    - ^(_example|bench|docs|e2e|otellimit|promlimit|redisstore|storetest)/
    - ^internal/(faults|model|redistest)/
