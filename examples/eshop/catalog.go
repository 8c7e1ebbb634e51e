package main

import (
	"context"
	"database/sql"
	"errors"

	"github.com/millrace-go/millrace/bus"
	"github.com/millrace-go/millrace/bus/outbox"
)

type priceChange struct {
	Product           string
	Old, New, Version int64
}

var priceChanged = bus.NewEvent[priceChange]("price.changed").KeyedBy(func(c priceChange) string { return c.Product })

// setPrice publishes in the transaction that changes the price, and only if it does change.
func setPrice(ctx context.Context, b *bus.Bus, db *sql.DB, product string, price int64) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // too late after a commit

	change := priceChange{Product: product, New: price}
	err = tx.QueryRowContext(ctx, `UPDATE products SET old_price = price, price = $1, version = version + 1
		WHERE name = $2 AND price <> $1 RETURNING old_price, version`, price, product).Scan(&change.Old, &change.Version)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return nil
	case err != nil:
		return err
	}
	if err := priceChanged.Publish(ctx, outbox.Tx(b, tx), change); err != nil {
		return err
	}
	return tx.Commit()
}
