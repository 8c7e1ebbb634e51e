# Brokers and databases for development, on loopback: docker compose up --wait [SERVICE...]
#
#   amqp://millrace:millrace@127.0.0.1:5672
#   kafka://127.0.0.1:9092
#   postgres://millrace:millrace@127.0.0.1:5432/millrace
#   mysql://millrace:millrace@127.0.0.1:3306/millrace
#
# `make test` does not use these; it starts its own.
name: millrace

x-patience: &patience
  interval: 5s
  timeout: 20s
  retries: 30

services:
  rabbitmq:
    image: rabbitmq:4.2.5
    hostname: rabbitmq # its data is kept by node name
    environment:
      RABBITMQ_DEFAULT_USER: millrace
      RABBITMQ_DEFAULT_PASS: millrace
    ports: ["127.0.0.1:5672:5672"]
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
    healthcheck:
      <<: *patience
      test: [CMD, gosu, rabbitmq, rabbitmq-diagnostics, -q, check_port_connectivity]

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      <<: *patience
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "127.0.0.1:9092", --list]

  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: millrace
      POSTGRES_PASSWORD: millrace
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      <<: *patience
      test: [CMD, pg_isready, --host=127.0.0.1, --username=millrace]

  mysql:
    image: mysql:9.6
    environment:
      MYSQL_DATABASE: millrace
      MYSQL_USER: millrace
      MYSQL_PASSWORD: millrace
      MYSQL_RANDOM_ROOT_PASSWORD: "yes"
    ports: ["127.0.0.1:3306:3306"]
    volumes: ["mysql:/var/lib/mysql"]
    healthcheck:
      <<: *patience
      test: [CMD, mysqladmin, ping, --host=127.0.0.1, --silent]

volumes:
  rabbitmq:
  kafka:
  postgres:
  mysql:
