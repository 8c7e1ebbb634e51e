package pubsub_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ThreeDotsLabs/watermill/message"

	_ "github.com/millrace-go/millrace/adapters/memory"
	"github.com/millrace-go/millrace/bus"
	"github.com/millrace-go/millrace/bus/pubsub"
)

func Example() {
	ctx := context.Background()
	b, err := bus.Open(ctx, "mailer", bus.URL("memory:"))
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()
	subscriber := pubsub.NewSubscriber(b, pubsub.SubscriberConfig{})
	defer subscriber.Close()

	messages, err := subscriber.Subscribe(ctx, "order.placed")
	if err != nil {
		log.Fatal(err)
	}
	publisher := pubsub.NewPublisher(b, pubsub.PublisherConfig{})
	if err := publisher.Publish("order.placed", message.NewMessage("placed-42", []byte(`{"id":42}`))); err != nil {
		log.Fatal(err)
	}
	msg := <-messages
	fmt.Println(msg.UUID, string(msg.Payload))
	msg.Ack()
	// Output: placed-42 {"id":42}
}
