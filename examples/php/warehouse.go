// Command php is the Go half of the example: a warehouse that ships what the PHP shop has sold.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	_ "github.com/millrace-go/millrace/adapters/all"
	"github.com/millrace-go/millrace/bus"
)

type order struct {
	ID   string `json:"id"`
	Item string `json:"item"`
}

var (
	orderPlaced  = bus.NewEvent[order]("order.placed")
	orderShipped = bus.NewEvent[order]("order.shipped").IdentifiedBy(func(o order) string { return o.ID })
	printReceipt = bus.NewTask[order]("warehouse.receipt.print")
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	err := runWarehouse(ctx, func(m bus.Message[order]) { fmt.Printf("receipt for order %q: %q\n", m.Data.ID, m.Data.Item) })
	if err != nil {
		log.Fatal(err)
	}
}

func runWarehouse(ctx context.Context, printer func(bus.Message[order]), opts ...bus.Option) error {
	b, err := bus.Open(ctx, "warehouse", opts...)
	if err != nil {
		return err
	}
	defer b.Close()

	orderPlaced.Subscribe(b, "ship", func(ctx context.Context, m bus.Message[order]) error {
		return orderShipped.Publish(ctx, b, m.Data)
	})
	printReceipt.Handle(b, func(_ context.Context, m bus.Message[order]) error {
		printer(m)
		return nil
	})
	return b.Run(ctx)
}
