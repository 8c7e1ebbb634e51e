// Package api describes the daemon to programs in other languages: HTTP here, and gRPC in millrace/v1.
package api

import _ "embed" // for OpenAPI

// OpenAPI is the description of the daemon's HTTP interface, in YAML.
//
//go:embed openapi.yaml
var OpenAPI string
