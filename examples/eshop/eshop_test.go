package main

import (
	"errors"
	"log"
	"os"
	"path/filepath"
)

func Example() {
	dir, err := os.MkdirTemp("", "eshop")
	url := "sqlite:" + filepath.Join(dir, "eshop.db")
	if err = errors.Join(err, os.Setenv("DATABASE_URL", url), os.Setenv("BROKER_URL", url)); err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	main()
	// Output:
	// basket: your mug was 1200 cents, and is now 950
	// ordering: 2 clicks made 1 order, on attempt 2, and the basket is empty
}
