// Package shoppb stands for a user's generated Protocol Buffers code.
package shoppb

import "google.golang.org/protobuf/types/known/emptypb"

type Order = emptypb.Empty
