package names

import (
	"iter"

	"tensorfs/store/internal/storage/tables"
)

// Layer shows the names and items of remote wherever own has none of that name.
func Layer(own, remote Names) Names { return layered{own, remote} }

type layered struct{ own, remote Names }

func (l layered) State() (tables.State, error) {
	own, err := l.own.State()
	if err != nil {
		return own, err
	}
	remote, err := l.remote.State()
	own.Applied += remote.Applied
	own.NamesChanged = max(own.NamesChanged, remote.NamesChanged)
	return own, err
}

func (l layered) History(name string) (tables.History, error) {
	if h, err := l.own.History(name); len(h.Versions) > 0 || err != nil {
		return h, err
	}
	return l.remote.History(name)
}

func (l layered) Histories(prefix string) iter.Seq2[tables.History, error] {
	return merge(l.own.Histories(prefix), l.remote.Histories(prefix), nameOf)
}

func (l layered) Snapshots(prefix []byte) iter.Seq2[Version, error] {
	return merge(l.own.Snapshots(prefix), l.remote.Snapshots(prefix), snapshotOf)
}

func (l layered) Item(kind, key string) (tables.Item, error) {
	if item, err := l.own.Item(kind, key); item.Kind != "" || err != nil {
		return item, err
	}
	return l.remote.Item(kind, key)
}

func (l layered) Items(kind, prefix string) iter.Seq2[tables.Item, error] {
	return merge(l.own.Items(kind, prefix), l.remote.Items(kind, prefix), func(item tables.Item) string { return item.Key })
}

func (l layered) ItemsChanged(kind string) (int64, error) {
	own, err := l.own.ItemsChanged(kind)
	if err != nil {
		return 0, err
	}
	remote, err := l.remote.ItemsChanged(kind)
	return max(own, remote), err
}

func nameOf(h tables.History) string { return h.Name }

func snapshotOf(v Version) string { return string(v.Snapshot[:]) }

// merge joins two listings that are in the order of keys. An entry of own hides remote's with that key.
func merge[T any](own, remote iter.Seq2[T, error], key func(T) string) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		next, stop := iter.Pull2(remote)
		defer stop()
		theirs, theirErr, more := next()
		for ours, err := range own {
			for err == nil && more && (theirErr != nil || key(theirs) <= key(ours)) {
				hidden := theirErr == nil && key(theirs) == key(ours)
				if !hidden && !yield(theirs, theirErr) {
					return
				}
				theirs, theirErr, more = next()
			}
			if !yield(ours, err) {
				return
			}
		}
		for more && yield(theirs, theirErr) {
			theirs, theirErr, more = next()
		}
	}
}
