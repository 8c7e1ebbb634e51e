package pgxoutbox_test

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/jackc/pgx/v5"

	_ "github.com/millrace-go/millrace/adapters/memory"
	"github.com/millrace-go/millrace/bus"
	"github.com/millrace-go/millrace/bus/config"
	"github.com/millrace-go/millrace/bus/outbox/pgxoutbox"
)

var OrderPlaced = bus.NewEvent[string]("order.placed")

// An event is sent if, and only if, its transaction commits.
func ExampleTx() {
	ctx := context.Background()
	file, err := config.Parse("millrace.yaml", []byte(`
engines: {main: {url: "memory:"}}
store: {url: "${DATABASE_URL}"}`))
	orPanic(err)
	b, err := bus.Open(ctx, "shop", bus.Config(file))
	orPanic(err)
	defer b.Close()
	orders := make(chan string, 2)
	OrderPlaced.Subscribe(b, "on-order", func(_ context.Context, m bus.Message[string]) error {
		orders <- m.Data
		return nil
	})
	orPanic(b.Start(ctx))

	conn, err := pgx.Connect(ctx, os.Getenv("DATABASE_URL"))
	orPanic(err)
	defer conn.Close(ctx)

	fmt.Println(pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		orPanic(OrderPlaced.Publish(ctx, pgxoutbox.Tx(b, tx), "abandoned"))
		return errors.New("the card was declined")
	}))
	orPanic(pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		return OrderPlaced.Publish(ctx, pgxoutbox.Tx(b, tx), "paid")
	}))
	fmt.Println(<-orders)
	// Output:
	// the card was declined
	// paid
}

func orPanic(err error) {
	if err != nil {
		panic(err)
	}
}
