package frame_test

import (
	"bytes"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/frame"
)

func TestReadTakesExactlyWhatWasAnnounced(t *testing.T) {
	data := bytes.Repeat([]byte("1234567"), 1<<20)
	for _, n := range []int{0, 1, 1 << 20, 1<<20 + 1, len(data)} {
		r := bytes.NewReader(data)
		got, err := frame.Read(r, []byte("stale"), n)
		require.NoError(t, err)
		require.True(t, bytes.Equal(data[:n], got), n)
		require.Equal(t, len(data)-n, r.Len())
	}
	_, err := frame.Read(bytes.NewReader(data), nil, len(data)+1)
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
}
