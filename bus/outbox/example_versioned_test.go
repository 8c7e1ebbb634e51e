package outbox_test

import (
	"context"
	"fmt"

	"github.com/millrace-go/millrace/bus"
	"github.com/millrace-go/millrace/bus/outbox"
)

// A price that arrives after a newer one is dropped.
func ExampleVersioned() {
	type Price struct{ Cents, Version int64 }
	ctx, b, closeShop := exampleShop()
	defer closeShop()
	changed := bus.NewEvent[Price]("price.changed")
	applied := make(chan int64, 3)
	changed.Subscribe(b, "reprice", func(_ context.Context, m bus.Message[Price]) error {
		applied <- m.Data.Cents
		return nil
	}, outbox.Inbox(outbox.Versioned(func(p Price) int64 { return p.Version })), bus.Ordered())
	orPanic(b.Start(ctx))

	orPanic(changed.PublishAll(ctx, b, []Price{{950, 2}, {1200, 1}, {800, 3}}, bus.Key("mug")))
	fmt.Println(<-applied, <-applied)
	// Output: 950 800
}
