// Package preamble has the imports and names that a page's Go fragments may take for granted. A fragment's
// own imports and declarations replace those of the same name, so each declaration here has one name.
package preamble

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"maps"
	"net/http"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/adapters"
	"github.com/millrace-go/millrace/adapters/adaptertest"
	"github.com/millrace-go/millrace/adapters/watermill"
	"github.com/millrace-go/millrace/bus"
	"github.com/millrace-go/millrace/bus/bustest"
	"github.com/millrace-go/millrace/bus/outbox"
	"github.com/millrace-go/millrace/bus/protobuf"
	"github.com/millrace-go/millrace/bus/telemetry"
	"github.com/millrace-go/millrace/docs/testdata/shoppb"
)

type Order struct{ ID string }

type Price struct{ New, Version int64 }

type Receipt struct{ Order string }

var ctx context.Context
var b *bus.Bus
var t *testing.T
var db *sql.DB
var tx *sql.Tx
var mux *http.ServeMux
var order Order
var OrderPlaced bus.Event[Order]
var PriceChanged bus.Event[Price]
var SendReceipt bus.Task[Receipt]
var sendReceipt func(context.Context, Order) error
var yourWatermillMiddleware message.HandlerMiddleware
var mailer struct{ Register func(*bus.Bus) }

var mybroker struct {
	NewPublisher  func(url string) (message.Publisher, error)
	NewSubscriber func(url, group string) (message.Subscriber, error)
}
