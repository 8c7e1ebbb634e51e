package deadline_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/deadline"
)

func TestItEndsLikeAnyOtherContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		parent, cancel := context.WithCancel(t.Context())
		var expired, ended, orphaned deadline.Context
		expired.Begin(t.Context(), time.Second)
		ended.Begin(t.Context(), time.Hour)
		orphaned.Begin(parent, time.Hour)
		child, stop := context.WithCancel(&expired)
		defer stop()
		require.NoError(t, child.Err())

		ended.End()
		cancel()
		time.Sleep(time.Second)
		synctest.Wait()
		require.ErrorIs(t, child.Err(), context.DeadlineExceeded)
		require.ErrorIs(t, ended.Err(), context.Canceled)
		require.ErrorIs(t, context.Cause(&orphaned), context.Canceled)
	})
}
