package middleware_test

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/millrace-go/millrace/adapters"
	"github.com/millrace-go/millrace/middleware"
)

type record struct{ atomic.Int64 }

func (r *record) Load(context.Context) (int, error) { return int(r.Int64.Load()), nil }

func (r *record) Store(_ context.Context, n int) error {
	r.Int64.Store(int64(n))
	return nil
}

func TestOnlyRecordedCrashesIsolateAndPoisonAMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var running atomic.Int64
		pipeline := middleware.New(middleware.Config{
			Policy:     middleware.Policy{Timeout: time.Minute, Retry: middleware.RetryPolicy{Attempts: 5}},
			Quarantine: middleware.NewQuarantine(), Logger: slog.New(slog.DiscardHandler),
			Handler: func(_ context.Context, d *adapters.Delivery) error {
				running.Add(1)
				defer running.Add(-1)
				time.Sleep(time.Second)
				before := d.Receipt.(int)
				assert.EqualValues(t, before+1, d.Crashes.(*record).Int64.Load(), "the run is recorded beforehand")
				assert.True(t, before == 0 || running.Load() == 1, "a message that was running at a crash runs alone")
				return nil
			},
		})

		var wg sync.WaitGroup
		for _, crashes := range []int{0, 1, 0, 2, 0, 3, 1} {
			wg.Go(func() {
				r := new(record)
				r.Int64.Store(int64(crashes))
				outcome := pipeline.Run(t.Context(), t.Context(), &adapters.Delivery{Crashes: r, Receipt: crashes})
				assert.Equal(t, map[bool]adapters.Action{true: adapters.Ack, false: adapters.Poison}[crashes < 3], outcome.Action)
				assert.Zero(t, r.Int64.Load())
			})
		}
		wg.Wait()
	})
}
