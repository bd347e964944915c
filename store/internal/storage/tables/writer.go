package tables

import (
	"cmp"
	"encoding/binary"
	"slices"

	"tensorfs/index"
)

const (
	// maxUnsorted bounds the memory of the rows that wait to be sorted.
	maxUnsorted = 1 << 17
	// orderedRows is BatchSize for rows in order, which share most of their pages.
	orderedRows = 4 * BatchSize
)

// Writer gathers changes into transactions of bounded size. They are certain
// to have been made only after Flush.
type Writer struct {
	index   *index.Index
	changes []func(*index.Tx) error
	rows    int
	// unsorted has changes to single rows, all of which come after those in changes.
	unsorted []rowChange
}

type rowChange struct {
	key    []byte
	change func(*index.Tx) error
}

// Writer starts a series of changes.
func (x *Index) Writer() *Writer { return &Writer{index: x.index} }

// queue takes a change that writes about the given number of rows.
func (w *Writer) queue(rows int, change func(*index.Tx) error) error {
	if err := w.sortRows(); err != nil {
		return err
	}
	w.changes = append(w.changes, change)
	w.rows += rows
	if w.rows < BatchSize {
		return nil
	}
	return w.commit()
}

func (w *Writer) put(table index.Bucket, key, value []byte) error {
	return w.queue(1, func(tx *index.Tx) error { return tx.Put(table, key, value) })
}

// queueRow takes a change that concerns one row only. A run of those is made in
// the order of their keys, as each hash would otherwise cost a page of its own.
func (w *Writer) queueRow(key []byte, change func(*index.Tx) error) error {
	if w.unsorted = append(w.unsorted, rowChange{key, change}); len(w.unsorted) < maxUnsorted {
		return nil
	}
	return w.sortRows()
}

func (w *Writer) putRow(table index.Bucket, key, value []byte) error {
	return w.queueRow(key, func(tx *index.Tx) error { return tx.Put(table, key, value) })
}

func (w *Writer) sortRows() error {
	rows := w.unsorted
	w.unsorted = nil
	for _, i := range sortedOrder(len(rows), func(i int) []byte { return rows[i].key }) {
		w.changes = append(w.changes, rows[i].change)
		if w.rows++; w.rows < orderedRows {
			continue
		}
		if err := w.commit(); err != nil {
			return err
		}
	}
	return nil
}

// Flush makes the changes that are waiting.
func (w *Writer) Flush() error {
	if err := w.sortRows(); err != nil {
		return err
	}
	return w.commit()
}

func (w *Writer) commit() error {
	changes := w.changes
	w.changes, w.rows = nil, 0
	if len(changes) == 0 {
		return nil
	}
	return w.index.Update(func(tx *index.Tx) error {
		for _, change := range changes {
			if err := change(tx); err != nil {
				return err
			}
		}
		return nil
	})
}

// sortedOrder returns the numbers below n, ordered by the first eight bytes of their keys and then by themselves.
func sortedOrder(n int, key func(int) []byte) []int {
	type ranked struct {
		rank uint64
		i    int
	}
	all := make([]ranked, n)
	for i := range all {
		all[i] = ranked{binary.BigEndian.Uint64(key(i)), i}
	}
	slices.SortFunc(all, func(a, b ranked) int {
		if a.rank == b.rank {
			return a.i - b.i
		}
		return cmp.Compare(a.rank, b.rank)
	})
	order := make([]int, n)
	for place, r := range all {
		order[place] = r.i
	}
	return order
}
