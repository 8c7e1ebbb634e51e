// Command receiver prints its URL, refuses the daemon's first two deliveries, and takes the rest.
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"sync/atomic"
)

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("http://%s\n", listener.Addr())

	var calls atomic.Int32
	log.Fatal(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if calls.Add(1) <= 2 || err != nil {
			fmt.Println("refused attempt", r.Header.Get("Millrace-Attempt"))
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		fmt.Printf("handled %s\n", body)
	})))
}
