package config_test

import (
	"fmt"

	"github.com/millrace-go/millrace/bus/config"
)

func ExampleParse() {
	_, err := config.Parse("millrace.yaml", []byte(`engines:
  main: {url: "sqlite:bus.db"}
subscriptions:
  mailer/on-order: {concurency: 4}
`))
	fmt.Println(err)
	// Output: millrace.yaml:4: subscriptions.mailer/on-order: unknown key "concurency"; did you mean concurrency?
}
