// Binds a queue to an event's exchange, publishes one order, and prints the first two that arrive.
const amqp = require('amqplib')

async function main (url, exchange) {
  const connection = await amqp.connect(url)
  const channel = await connection.createConfirmChannel()
  await channel.assertExchange(exchange, 'fanout', { durable: true })
  const { queue } = await channel.assertQueue('', { exclusive: true })
  await channel.bindQueue(queue, exchange, '')

  channel.publish(exchange, '', Buffer.from('{"Number":7}'), {
    messageId: 'from-node', correlationId: 'c-1', persistent: true, headers: { tenant: 'acme', retries: 3 }
  })
  await channel.waitForConfirms()

  let left = 2
  await channel.consume(queue, ({ properties, content }) => {
    console.log(properties.messageId, properties.headers.tenant, content.toString())
    if (--left === 0) connection.close()
  }, { noAck: true })
}

main(process.env.AMQP_URL, process.argv[2])
