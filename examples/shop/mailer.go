package main

import (
	"context"

	"github.com/millrace-go/millrace/bus"
)

// mailer sends a receipt for each payment. It turns the event into a task of its own, so that a
// receipt that keeps failing holds up none of that customer's later payments.
type mailer struct {
	bus    *bus.Bus
	server *mailServer
	log    *journal
}

func (m mailer) register() {
	PaymentReceived.Subscribe(m.bus, "on-payment", m.onPayment)
	SendReceipt.Handle(m.bus, m.sendReceipt)
}

func (m mailer) onPayment(ctx context.Context, msg bus.Message[Payment]) error {
	payment := msg.Data
	m.log.printf("mailer: %s is paid", payment.Order)
	return SendReceipt.Send(ctx, m.bus, Receipt{Order: payment.Order, To: payment.Customer})
}

// sendReceipt only returns its error. Retries, backoff and the poison queue are the bus's work.
func (m mailer) sendReceipt(_ context.Context, msg bus.Message[Receipt]) error {
	receipt := msg.Data
	if err := m.server.deliver(receipt); err != nil {
		m.log.printf("mailer: receipt for %s failed on attempt %d: %v", receipt.Order, msg.Attempt, err)
		return err
	}
	m.log.printf("mailer: receipt for %s sent on attempt %d", receipt.Order, msg.Attempt)
	return nil
}
