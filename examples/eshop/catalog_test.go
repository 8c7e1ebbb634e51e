package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/bus/bustest"
	"github.com/millrace-go/millrace/bus/outbox"
)

func TestOnlyARealChangeOfPriceIsPublished(t *testing.T) {
	bustest.Run(t, bustest.Service{Name: "eshop"}, func(t *testing.T, b *bustest.Bus) {
		db, err := outbox.DB(t.Context(), b.Bus)
		require.NoError(t, err)
		_, err = db.ExecContext(t.Context(), createTables+"; INSERT INTO products VALUES ('mug', 1200, NULL, 0)")
		require.NoError(t, err)

		require.NoError(t, setPrice(t.Context(), b.Bus, db, "mug", 1200))
		require.NoError(t, setPrice(t.Context(), b.Bus, db, "mug", 950))
		b.Settle()

		changes := bustest.Published(b, priceChanged)
		require.Len(t, changes, 1)
		assert.Equal(t, priceChange{Product: "mug", Old: 1200, New: 950, Version: 1}, changes[0].Data)
	})
}
