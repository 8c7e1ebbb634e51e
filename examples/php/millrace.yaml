engines:
  main: {url: "${BUS_URL:-sqlite:bus.db}"}

serve:
  listen: "${MILLRACE_LISTEN:-127.0.0.1:8080}"
  clients:
    shop-php: {token: "${SHOP_TOKEN}", publish: [order.placed, warehouse.receipt.print]}

subscriptions:
  warehouse/ship:
    messages: [order.placed]
  shop-php/shipped:
    messages: [order.shipped]
    concurrency: 4 # as many as PHP has workers
    deliver:
      url: "http://${SHOP_ADDRESS:-127.0.0.1:9000}/bus"
      health: "http://${SHOP_ADDRESS:-127.0.0.1:9000}/up"
      secret: "${SHOP_SECRET}"
