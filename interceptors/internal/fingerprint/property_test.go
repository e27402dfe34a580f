package fingerprint_test

import (
	"crypto/sha256"
	"maps"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/grpcguard/grpcguard/interceptors/internal/fingerprint"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest/testpb"
	"github.com/grpcguard/grpcguard/internal/testkit/proptest"
)

// content is what a testpb.Message means, apart from any encoding of it.
type content struct {
	Text, RequestID, Data string
	Number                int64
	Labels                map[string]string
	Child, Any            *content
	Children              []*content
	Unknown               [2][]string // The values of the fields 9 and 10.
}

// Few letters make near misses likely. Some of them are also tags and lengths.
var word = rapid.StringOfN(rapid.SampledFrom([]rune("ab\x00\x01\x0a\x12")), 0, 3, -1)

func drawContent(t *rapid.T, depth int) *content {
	c := &content{
		Text: word.Draw(t, "text"), RequestID: word.Draw(t, "id"), Data: word.Draw(t, "data"),
		Number: rapid.Int64().Draw(t, "number"), Labels: rapid.MapOfN(word, word, 0, 4).Draw(t, "labels"),
	}
	for i := range c.Unknown {
		c.Unknown[i] = rapid.SliceOfN(word, 0, 2).Draw(t, "unknown")
	}
	if depth == 0 {
		return c
	}
	inner := rapid.Custom(func(t *rapid.T) *content { return drawContent(t, depth-1) })
	optional := rapid.OneOf(inner, rapid.Just[*content](nil))
	c.Child, c.Any, c.Children = optional.Draw(t, "child"), optional.Draw(t, "any"), rapid.SliceOfN(inner, 0, 2).Draw(t, "children")
	return c
}

func delimited[T string | []byte](number protowire.Number, value T) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), []byte(value))
}

func shuffled(t *rapid.T, fields ...[]byte) []byte {
	return slices.Concat(rapid.Permutation(fields).Draw(t, "order")...)
}

// encode draws one of the encodings of c. Only the values of one repeated field keep their order.
func (c *content) encode(t *rapid.T) []byte {
	fields := [][]byte{
		delimited(1, c.Text), delimited(2, c.RequestID), delimited(4, c.Data),
		protowire.AppendVarint(protowire.AppendTag(nil, 3, protowire.VarintType), uint64(c.Number)),
	}
	for _, key := range slices.Sorted(maps.Keys(c.Labels)) {
		fields = append(fields, delimited(5, shuffled(t, delimited(1, key), delimited(2, c.Labels[key]))))
	}
	if c.Child != nil {
		fields = append(fields, delimited(6, c.Child.encode(t)))
	}
	if c.Any != nil {
		fields = append(fields, delimited(7, shuffled(t, delimited(1, messageURL), delimited(2, c.Any.encode(t)))))
	}
	var repeated [3][]byte
	for _, child := range c.Children {
		repeated[0] = append(repeated[0], delimited(8, child.encode(t))...)
	}
	for i, values := range c.Unknown {
		for _, value := range values {
			repeated[1+i] = append(repeated[1+i], delimited(protowire.Number(9+i), value)...)
		}
	}
	return shuffled(t, append(fields, repeated[:]...)...)
}

func (c *content) sum(t *rapid.T) [sha256.Size]byte {
	m := new(testpb.Message)
	if err := proto.Unmarshal(c.encode(t), m); err != nil {
		t.Fatal(err)
	}
	got, err := fingerprint.Sum(m.ProtoReflect(), nil)
	if err != nil {
		t.Fatal(err)
	}
	return got
}

// parts returns c and every message inside it.
func (c *content) parts() []*content {
	if c == nil {
		return nil
	}
	parts := slices.Concat([]*content{c}, c.Child.parts(), c.Any.parts())
	for _, child := range c.Children {
		parts = append(parts, child.parts()...)
	}
	return parts
}

func TestEveryEncodingOfAMessageHasOneSum(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		c := drawContent(t, 2)
		if first, second := c.sum(t), c.sum(t); first != second {
			t.Fatalf("got %x and %x", first, second)
		}
	})
}

func TestEveryChangeToAMessageChangesItsSum(t *testing.T) {
	changes := []func(*content){
		func(c *content) { c.Text += "\x00" },
		func(c *content) { c.Text, c.RequestID = c.Text+"a"+c.RequestID, "" },
		func(c *content) { c.Text, c.RequestID = "", c.Text+c.RequestID }, // The same bytes in another field.
		func(c *content) { c.Data += "\x00" },
		func(c *content) { c.Number ^= -1 << 63 },
		func(c *content) { c.Labels["new"] = "" },
		func(c *content) { c.Labels["new"] = "b" },
		func(c *content) { c.Unknown[0] = append(c.Unknown[0], "") },
		func(c *content) { c.Unknown = [2][]string{nil, slices.Concat(c.Unknown[:]...)} },
		func(c *content) { c.Children = append(c.Children, &content{}, &content{Number: 1}) },
		func(c *content) { slices.Reverse(c.Children[len(c.Children)-2:]) },
		func(c *content) { c.Child = &content{Child: c.Child} },
		func(c *content) { c.Any = &content{Any: c.Any} },
	}
	proptest.Check(t, func(t *rapid.T) {
		root := drawContent(t, 2)
		part := rapid.SampledFrom(root.parts()).Draw(t, "part")
		seen := map[[sha256.Size]byte]bool{root.sum(t): true}
		for i, change := range changes {
			change(part)
			got := root.sum(t)
			if seen[got] {
				t.Fatalf("change %d gave an earlier sum", i)
			}
			seen[got] = true
		}
	})
}
