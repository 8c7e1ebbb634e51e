package backoff_test

import (
	"context"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"github.com/millrace-go/millrace/internal/backoff"
)

func TestDelayDoublesUpToItsLimit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.IntRange(-1, 200).Draw(t, "n")
		initial := time.Duration(rapid.Int64Range(1, math.MaxInt64/2).Draw(t, "initial"))
		limit := time.Duration(rapid.Int64Range(1, math.MaxInt64/2).Draw(t, "limit"))

		full := min(initial, limit)
		for range n - 1 {
			full = min(2*full, limit)
		}
		d := backoff.Delay(n, initial, limit)
		assert.LessOrEqual(t, d, full)
		assert.GreaterOrEqual(t, d, full-full/5)
	})
}

func TestDelayHasJitter(t *testing.T) {
	seen := map[time.Duration]bool{}
	for range 100 {
		seen[backoff.Delay(30, time.Second, time.Minute)] = true
	}
	assert.Greater(t, len(seen), 90)
}

func TestReconnectStartsFastAndStaysShort(t *testing.T) {
	assert.LessOrEqual(t, backoff.Reconnect(1), 50*time.Millisecond)
	assert.Greater(t, backoff.Reconnect(math.MaxInt), 2*time.Second)
	assert.LessOrEqual(t, backoff.Reconnect(math.MaxInt), 3*time.Second)
}

func TestSleepEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()

		assert.NoError(t, backoff.Sleep(ctx, time.Second))
		assert.Equal(t, time.Second, time.Since(start))
		assert.ErrorIs(t, backoff.Sleep(ctx, time.Hour), context.DeadlineExceeded)
		assert.Equal(t, 3*time.Second, time.Since(start))
	})
}
