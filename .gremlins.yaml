unleash:
  timeout-coefficient: 3
  # The root package and the internal ones that it is built on.
  exclude-files:
    - ^(_example|bench|docs|promlimit|redisstore|storetest)/
    - ^internal/(e2e|faults|model|redistest)/
