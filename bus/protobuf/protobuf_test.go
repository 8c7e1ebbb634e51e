package protobuf_test

import (
	"context"
	"fmt"
	"log"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	_ "github.com/millrace-go/millrace/adapters/memory"
	"github.com/millrace-go/millrace/bus"
	"github.com/millrace-go/millrace/bus/protobuf"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func ExampleCodec() {
	lapTimed := bus.NewEvent[*durationpb.Duration]("lap.timed").EncodedBy(protobuf.Codec[*durationpb.Duration]{})

	ctx, done := context.WithCancel(context.Background())
	defer done()
	b, err := bus.Open(ctx, "track", bus.URL("memory:"))
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	lapTimed.Subscribe(b, "board", func(_ context.Context, m bus.Message[*durationpb.Duration]) error {
		fmt.Println(m.Data.AsDuration())
		done()
		return nil
	})
	if err := b.Start(ctx); err != nil {
		log.Fatal(err)
	}
	if err := lapTimed.Publish(context.Background(), b, durationpb.New(83*time.Second)); err != nil {
		log.Fatal(err)
	}
	<-ctx.Done()
	// Output: 1m23s
}

func TestMessageSharesNothingWithItsBytes(t *testing.T) {
	var codec protobuf.Codec[*wrapperspb.BytesValue]
	data, err := codec.Marshal(wrapperspb.Bytes([]byte("abc")))
	require.NoError(t, err)
	assert.Equal(t, []byte("\x0a\x03abc"), data)

	var got *wrapperspb.BytesValue
	require.NoError(t, codec.Unmarshal(data, &got))
	clear(data)
	assert.Equal(t, []byte("abc"), got.GetValue())
}

func TestUnknownFieldsSurvive(t *testing.T) {
	var codec protobuf.Codec[*emptypb.Empty]
	var older *emptypb.Empty
	require.NoError(t, codec.Unmarshal([]byte("\x0a\x03abc"), &older))
	data, err := codec.Marshal(older)
	require.NoError(t, err)
	assert.Equal(t, []byte("\x0a\x03abc"), data)
}

func TestEmptyBodyIsAMessageOfDefaults(t *testing.T) {
	var got *durationpb.Duration
	require.NoError(t, protobuf.Codec[*durationpb.Duration]{}.Unmarshal(nil, &got))
	assert.NotNil(t, got)
}

func TestBadInputIsRefused(t *testing.T) {
	var codec protobuf.Codec[*durationpb.Duration]
	_, err := codec.Marshal(nil)
	assert.ErrorContains(t, err, "nil")
	assert.Error(t, codec.Unmarshal([]byte(`{"seconds": 1}`), new(*durationpb.Duration)))
	assert.ErrorContains(t, protobuf.Codec[proto.Message]{}.Unmarshal(nil, new(proto.Message)), "interface")
}
