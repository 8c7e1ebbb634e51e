package main

import (
	"errors"
	"sync"
)

// mailServer stands in for a real one, and refuses the receipts that the demo tells it to.
type mailServer struct {
	mu       sync.Mutex
	refusals map[string]refusal // by order
}

type refusal struct {
	times  int
	reason string
}

func newMailServer() *mailServer {
	return &mailServer{refusals: make(map[string]refusal)}
}

func (s *mailServer) refuse(order string, times int, reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusals[order] = refusal{times, reason}
}

func (s *mailServer) accept(order string) { s.refuse(order, 0, "") }

func (s *mailServer) deliver(receipt Receipt) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.refusals[receipt.Order]
	if r.times == 0 {
		return nil
	}
	r.times--
	s.refusals[receipt.Order] = r
	return errors.New(r.reason)
}
