# The shop on SQLite, with nothing to install. brokers.yaml differs only above `classes`.
conventions: strict

engines:
  safe: {url: "sqlite:${SHOP_DATA:-.}/orders.db"}
  fast: {url: "sqlite:${SHOP_DATA:-.}/views.db"}

classes:
  orders:
    match: ["payment.*", "mailer.*"]
    engine: safe
    retry: {attempts: 3, initial: 200ms, max: 1s} # impatient, so that the demo is short
  views:
    match: ["page.*"]
    engine: fast
    concurrency: 256

subscriptions:
  mailer/on-payment:
    messages: [payment.received]
    ordered: true
  analytics/on-view:
    messages: [page.viewed]
