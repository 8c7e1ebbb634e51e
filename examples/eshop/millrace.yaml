namespace: eshop
engines:
  main: {url: "${BROKER_URL:-sqlite:eshop.db}"}
store:
  url: "${DATABASE_URL:-sqlite:eshop.db}"
