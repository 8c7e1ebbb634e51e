package batch_test

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/millrace-go/millrace/internal/batch"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestWhatArrivesDuringAFlushIsTheNextBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		var batches [][]int
		b := batch.New(func(items []int) {
			batches = append(batches, slices.Clone(items))
			time.Sleep(time.Second)
		})
		b.Add(1)
		synctest.Wait()
		b.Add(2)
		b.Add(3)
		b.Close()

		assert.Equal(t, [][]int{{1}, {2, 3}}, batches)
		assert.Equal(t, 2*time.Second, time.Since(start), "only the flushes take time")
	})
}

func TestAddIsRefusedAfterClose(t *testing.T) {
	b := batch.New(func([]int) { t.Error("flushed with nothing added") })
	b.Close()
	assert.False(t, b.Add(1))
	b.Close()
}

func TestEveryAcceptedItemIsFlushedOnceInOrderWhileCloseRaces(t *testing.T) {
	const writers = 8
	type item struct{ writer, n int }
	var accepted, flushed [writers]int
	b := batch.New(func(items []item) {
		for _, it := range items {
			assert.Equal(t, flushed[it.writer], it.n)
			flushed[it.writer]++
		}
	})

	var wg sync.WaitGroup
	for w := range writers {
		wg.Go(func() {
			for n := 0; n < 2000 && b.Add(item{w, n}); n++ {
				accepted[w]++
				if n == 1000 {
					b.Close()
				}
			}
		})
	}
	wg.Wait()
	assert.Equal(t, accepted, flushed)
	assert.Equal(t, 1001, slices.Max(flushed[:]))
}
