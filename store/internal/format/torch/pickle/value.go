// Package pickle reads Python pickles as data. It imports nothing and calls
// nothing: where Python would call a function, it notes the function and its arguments.
//
// A value is nil, a bool, an int64, a string (for bytes too, except from LoadFile), Bytes, a Global, Opaque,
// or a pointer to a List, Dict, Object or Persistent. Pointers can be shared and can form cycles.
package pickle

// Global is the dotted name of a class, function or constant.
type Global string

// Opaque stands for a value that is not kept: a float, a huge integer or a long string.
type Opaque struct{}

// Bytes is a string of bytes in a file. Python 2 pickles its text so too.
type Bytes struct {
	Offset, Size int64
	// text is the content, or else Opaque.
	text any
}

// Text returns the content of a string, or of short Bytes.
func Text(v any) (text string, ok bool) {
	if bytes, ok := v.(Bytes); ok {
		v = bytes.text
	}
	text, ok = v.(string)
	return text, ok
}

// List is a list, tuple or set.
type List struct{ Items []any }

// Dict is a dictionary.
type Dict struct {
	// Pairs alternates keys and values.
	Pairs []any
}

// Object is the result of a call.
type Object struct {
	Callable any
	// Args is a *List in any pickle that Python wrote.
	Args any
	// State is what would be given to __setstate__.
	State any
	// List and Dict hold what was added to the object afterwards.
	List
	Dict
}

// Persistent is a reference to something outside the pickle.
type Persistent struct{ ID any }

// Items returns the items of v if it is a *List.
func Items(v any) []any {
	if list, ok := v.(*List); ok {
		return list.Items
	}
	return nil
}

// Item returns items[i], or nil if there is none.
func Item(items []any, i int) any {
	if i < len(items) {
		return items[i]
	}
	return nil
}

// Pairs returns the keys and values, in turn, of a dictionary of any class.
func Pairs(v any) []any {
	switch v := v.(type) {
	case *Dict:
		return v.Pairs
	case *Object:
		return v.Pairs
	}
	return nil
}

// Attribute returns an attribute of v if it is an *Object that has it among
// its first few. A shared object of many attributes would make lookups slow.
func Attribute(v any, name string) any {
	const mostSearched = 32
	if object, ok := v.(*Object); ok {
		pairs := Pairs(object.State)
		for i := 0; i < min(len(pairs), 2*mostSearched); i += 2 {
			if pairs[i] == name {
				return pairs[i+1]
			}
		}
	}
	return nil
}
