package main

import (
	"context"
	"errors"

	"github.com/millrace-go/millrace/bus"
	"github.com/millrace-go/millrace/bus/outbox"
)

type order struct {
	Shopper string
	Total   int64
}

var orderStarted = bus.NewEvent[order]("order.started")

type ordering struct{ bus *bus.Bus }

// start makes one order of a checkout, however often that arrives. An error undoes the insert, and is retried.
func (o ordering) start(ctx context.Context, m bus.Message[order]) error {
	_, err := outbox.TxFrom(ctx).ExecContext(ctx, "INSERT INTO orders VALUES ($1, $2, $3)", m.Data.Shopper, m.Data.Total, m.Attempt)
	if err != nil {
		return err
	}
	if m.Attempt == 1 { // stands in for a stock check that times out
		return errors.New("the warehouse did not answer")
	}
	return orderStarted.Publish(ctx, o.bus, m.Data) // in the same transaction
}
