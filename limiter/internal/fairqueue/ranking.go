package fairqueue

// ranking is a heap of the flows that have waiters, for package container/heap.
type ranking[T any] struct {
	flows   []*Flow[T]
	slot    int // the element of Flow.index that it keeps
	compare func(a, b *Flow[T]) int
}

func (r *ranking[T]) Len() int           { return len(r.flows) }
func (r *ranking[T]) Less(i, j int) bool { return r.compare(r.flows[i], r.flows[j]) < 0 }

func (r *ranking[T]) Swap(i, j int) {
	r.flows[i], r.flows[j] = r.flows[j], r.flows[i]
	r.flows[i].index[r.slot], r.flows[j].index[r.slot] = i, j
}

func (r *ranking[T]) Push(flow any) {
	f := flow.(*Flow[T])
	f.index[r.slot] = len(r.flows)
	r.flows = append(r.flows, f)
}

func (r *ranking[T]) Pop() any {
	last := len(r.flows) - 1
	f := r.flows[last]
	r.flows[last], r.flows = nil, r.flows[:last]
	return f
}
