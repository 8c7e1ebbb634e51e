package main

import (
	"context"

	"github.com/millrace-go/millrace/bus"
)

// analytics notes which pages are viewed.
type analytics struct {
	bus *bus.Bus
	log *journal
}

func (a analytics) register() {
	PageViewed.Subscribe(a.bus, "on-view", a.onView)
}

func (a analytics) onView(_ context.Context, msg bus.Message[PageView]) error {
	a.log.printf("analytics: %s viewed %s", msg.Data.Visitor, msg.Data.Path)
	return nil
}
