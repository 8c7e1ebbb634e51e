// Package millracev1 is the gRPC service through which the daemon delivers messages.
//
// To regenerate it, put protoc, protoc-gen-go and protoc-gen-go-grpc on the PATH and run go generate.
package millracev1

//go:generate protoc -I ../.. --go_out=../.. --go_opt=paths=source_relative --go-grpc_out=../.. --go-grpc_opt=paths=source_relative millrace/v1/receiver.proto
