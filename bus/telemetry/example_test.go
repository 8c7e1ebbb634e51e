package telemetry_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	_ "github.com/millrace-go/millrace/adapters/memory"
	"github.com/millrace-go/millrace/bus"
	"github.com/millrace-go/millrace/bus/telemetry"
)

// A handler's span is the child of the span that published its message.
func ExampleOption() {
	ctx, spans := context.Background(), tracetest.NewSpanRecorder()
	traces := sdk.NewTracerProvider(sdk.WithSpanProcessor(spans))
	b, err := bus.Open(ctx, "shop", bus.URL("memory:"), telemetry.Option(telemetry.Config{Traces: traces}))
	if err != nil {
		log.Fatal(err)
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	pack := bus.NewTask[int]("shop.order.pack")
	pack.Handle(b, func(context.Context, bus.Message[int]) error {
		stop()
		return nil
	})
	if err := pack.Send(ctx, b, 42); err != nil {
		log.Fatal(err)
	}
	if err := b.Run(running); err != nil {
		log.Fatal(err)
	}

	send, process := spans.Ended()[0], spans.Ended()[1]
	fmt.Println(send.Name())
	fmt.Println(process.Name(), "is its child:", process.Parent().SpanID() == send.SpanContext().SpanID())
	// Output:
	// send shop.order.pack
	// process shop.order.pack is its child: true
}

func ExamplePrometheus() {
	ctx := context.Background()
	metrics, handler, err := telemetry.Prometheus()
	if err != nil {
		log.Fatal(err)
	}
	b, err := bus.Open(ctx, "shop", bus.URL("memory:"), telemetry.Option(telemetry.Config{Metrics: metrics}))
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()
	if err := bus.NewEvent[int]("order.placed").PublishAll(ctx, b, []int{1, 2, 3}); err != nil {
		log.Fatal(err)
	}

	page := httptest.NewRecorder()
	handler.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(page.Body.String()) {
		if strings.HasPrefix(line, "messaging_client_sent_messages_total") {
			fmt.Print("sent:", line[strings.LastIndex(line, " "):])
		}
	}
	// Output: sent: 3
}

func ExampleHealthHandler() {
	b, err := bus.Open(context.Background(), "shop", bus.URL("memory:"))
	if err != nil {
		log.Fatal(err)
	}
	probe := func() int {
		page := httptest.NewRecorder()
		telemetry.HealthHandler(b).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/healthz", nil))
		return page.Code
	}
	fmt.Println("open:", probe())
	b.Close()
	fmt.Println("closed:", probe())
	// Output:
	// open: 200
	// closed: 503
}
