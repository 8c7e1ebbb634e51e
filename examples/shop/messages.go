package main

import (
	"errors"

	"github.com/millrace-go/millrace/bus"
)

// The shop's messages. Code only names them; the YAML file says which engine carries each.
var (
	// An order is paid once, so its number is the event's ID and a repeat is a known duplicate.
	// The key keeps each customer's payments in order.
	PaymentReceived = bus.NewEvent[Payment]("payment.received").
			IdentifiedBy(func(p Payment) string { return p.Order }).
			KeyedBy(func(p Payment) string { return p.Customer })

	PageViewed = bus.NewEvent[PageView]("page.viewed")

	SendReceipt = bus.NewTask[Receipt]("mailer.receipt.send").
			IdentifiedBy(func(r Receipt) string { return r.Order })
)

// Payment is money received for an order.
type Payment struct {
	Order    string `json:"order"`
	Customer string `json:"customer"`
	Cents    int    `json:"cents"`
}

// Validate runs before a payment is published, and again before it is handled.
func (p Payment) Validate() error {
	if p.Cents <= 0 {
		return errors.New("cents must be positive")
	}
	return nil
}

// Receipt is a mail to send.
type Receipt struct {
	Order string `json:"order"`
	To    string `json:"to"`
}

// PageView is one visitor's look at one page.
type PageView struct {
	Visitor string `json:"visitor"`
	Path    string `json:"path"`
}
