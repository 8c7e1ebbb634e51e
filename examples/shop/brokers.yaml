# The shop on RabbitMQ and Kafka. millrace.yaml differs only above `classes`.
namespace: "${SHOP_NAMESPACE:-shop}"
conventions: strict

engines:
  safe: {url: "${AMQP_URL:-amqp://guest:guest@localhost:5672/}"}
  fast: {url: "${KAFKA_URL:-kafka://localhost:9092}"}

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
