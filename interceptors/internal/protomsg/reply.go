package protomsg

import (
	"reflect"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"
)

// oldReplies maps a serviceMethod to its handler's reply as a nil pointer, or to nil.
var oldReplies sync.Map

type serviceMethod struct {
	service reflect.Type
	rpc     string
}

// OldReplyOf returns an empty reply for a service's unary RPC, if its handler returns an old
// message, and otherwise nil. No registry of ours holds such a type, so the handler's own
// signature is the only place to find it.
func OldReplyOf(service any, rpc string) any {
	if service == nil {
		return nil
	}
	key := serviceMethod{reflect.TypeOf(service), rpc}
	reply, known := oldReplies.Load(key)
	if !known {
		reply = key.oldReply()
		oldReplies.Store(key, reply)
	}
	return New(reply)
}

func (m serviceMethod) oldReply() any {
	for method := range m.service.Methods() {
		// Generators turn an RPC named get_charge into a method named GetCharge.
		if !strings.EqualFold(strings.ReplaceAll(method.Name, "_", ""), strings.ReplaceAll(m.rpc, "_", "")) || method.Type.NumOut() != 2 {
			continue
		}
		reply := reflect.Zero(method.Type.Out(0)).Interface()
		if _, current := reply.(proto.Message); !current && Is(reply) {
			return reply
		}
	}
	return nil
}
