// Package pgxoutbox is the outbox for services that use pgx without database/sql.
package pgxoutbox

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/bus"
	"github.com/millrace-go/millrace/bus/outbox"
)

// Tx is outbox.Tx for a pgx transaction on the store's database.
func Tx(b *bus.Bus, tx pgx.Tx) bus.Publisher {
	return outbox.Through(b, func(ctx context.Context, query string, args ...any) error {
		_, err := tx.Exec(ctx, query, args...)
		return err
	})
}
