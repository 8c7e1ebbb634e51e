package bus_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestARabbitMQServiceLinksNoOtherEngineAndNoDaemon(t *testing.T) {
	t.Parallel()
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".", "../adapters/rabbitmq").Output()
	require.NoError(t, err)

	linked := strings.Fields(string(out))
	require.Contains(t, linked, "github.com/rabbitmq/amqp091-go")
	for _, pkg := range linked {
		if pkg == "database/sql/driver" || pkg == "database/sql/internal" { // the interfaces that a UUID implements
			continue
		}
		assert.NotRegexp(t, `kafka|sarama|franz-go|rocketmq|sql|pgx|grpc|prometheus|html/template`, pkg)
		assert.NotRegexp(t, `millrace/internal/(console|serve|registry)`, pkg)
	}
}
