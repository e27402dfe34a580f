package main

import (
	"testing"

	"github.com/zeromicro/go-zero/core/logx"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	logx.Disable()
	actAsChild()
	goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) // go-zero starts goroutines when it is imported.
}
