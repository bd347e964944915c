package index

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"

	bolterrors "go.etcd.io/bbolt/errors"
)

// Bucket is a sorted table. It exists from its first Put.
type Bucket struct {
	Name string
	// Mirrored keeps each row's checksum in a second tree as well. A
	// checksum cannot tell that a damaged page hides a row or leads to an
	// older one; two trees that disagree can.
	Mirrored bool
}

// Row is a key and its value.
type Row struct {
	Key, Value []byte
}

// Tx is a transaction. What it returns stays valid after it ends.
type Tx struct {
	trees  trees
	writer *writer // nil in a read-only transaction
}

// trees gives rows as they are stored, checksums and all.
type trees interface {
	get(tree string, key []byte) ([]byte, error)
	scan(tree string, prefix, from []byte, limit int) ([]Row, error)
}

const sumSize = 4

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(key, value []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value)
}

// mirror sorts after every table, so a list of trees that is cut short cannot
// lose a table without losing the mirrors of all the others.
func (b Bucket) mirror() string { return "~" + b.Name }

func (b Bucket) corrupt() error {
	return fmt.Errorf("%w (a row of %s fails its check)", ErrCorrupt, b.Name)
}

// Get returns the value of key, or nil if there is none.
func (tx *Tx) Get(b Bucket, key []byte) ([]byte, error) {
	stored, err := tx.trees.get(b.Name, key)
	if err != nil {
		return nil, err
	}
	if b.Mirrored {
		sum, err := tx.trees.get(b.mirror(), key)
		if err != nil {
			return nil, err
		}
		if !bytes.Equal(sum, stored[:min(len(stored), sumSize)]) {
			return nil, b.corrupt()
		}
	}
	if stored == nil {
		return nil, nil
	}
	value, err := b.unwrap(key, stored)
	return bytes.Clone(value), err
}

func (b Bucket) unwrap(key, stored []byte) ([]byte, error) {
	if len(stored) < sumSize || binary.LittleEndian.Uint32(stored) != checksum(key, stored[sumSize:]) {
		return nil, b.corrupt()
	}
	return stored[sumSize:], nil
}

// Scan returns up to limit rows whose keys have prefix and are not before from.
func (tx *Tx) Scan(b Bucket, prefix, from []byte, limit int) ([]Row, error) {
	if bytes.Compare(from, prefix) < 0 {
		from = prefix
	}
	rows, err := tx.trees.scan(b.Name, prefix, from, limit)
	if err != nil {
		return nil, err
	}
	var sums []Row
	if b.Mirrored {
		if sums, err = tx.trees.scan(b.mirror(), prefix, from, limit); err != nil {
			return nil, err
		}
		if len(sums) != len(rows) {
			return nil, b.corrupt()
		}
	}
	for i, row := range rows {
		value, err := b.unwrap(row.Key, row.Value)
		if err != nil {
			return nil, err
		}
		disordered := bytes.Compare(row.Key, from) < 0 || i > 0 && bytes.Compare(row.Key, rows[i-1].Key) <= 0
		if disordered || b.Mirrored && !bytes.Equal(sums[i].Value, row.Value[:sumSize]) {
			return nil, b.corrupt()
		}
		rows[i].Value = value
	}
	detach(rows)
	return rows, nil
}

// detach moves the bytes of rows out of their pages, all into one allocation.
func detach(rows []Row) {
	size := 0
	for _, row := range rows {
		size += len(row.Key) + len(row.Value)
	}
	room := make([]byte, size)
	move := func(data []byte) (moved []byte) {
		n := copy(room, data)
		moved, room = room[:n:n], room[n:]
		return moved
	}
	for i, row := range rows {
		rows[i] = Row{move(row.Key), move(row.Value)}
	}
}

// Put sets key to value.
func (tx *Tx) Put(b Bucket, key, value []byte) error {
	if tx.writer == nil {
		return bolterrors.ErrTxNotWritable
	}
	sum := binary.LittleEndian.AppendUint32(nil, checksum(key, value))
	if b.Mirrored {
		if err := tx.writer.put(b.mirror(), key, sum); err != nil {
			return err
		}
	}
	return tx.writer.put(b.Name, key, append(sum[:sumSize:sumSize], value...))
}

// Delete removes key if it is there.
func (tx *Tx) Delete(b Bucket, key []byte) error {
	if tx.writer == nil {
		return bolterrors.ErrTxNotWritable
	}
	if b.Mirrored {
		if err := tx.writer.delete(b.mirror(), key); err != nil {
			return err
		}
	}
	return tx.writer.delete(b.Name, key)
}
