package pickle

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"
)

// MaxOpcodes bounds the time and memory of one pickle. A tensor takes about 32.
const MaxOpcodes = 4_000_000

var (
	// ErrMalformed is the error for a pickle that Python would refuse.
	ErrMalformed = errors.New("malformed pickle")
	// ErrBeyond is the error for a pickle that is too large, or of a newer protocol.
	ErrBeyond = errors.New("pickle too large or too new")
)

// Pickle is one pickled value.
type Pickle struct {
	Root any
	// Persistent lists the references to the outside, whether or not Root leads to them.
	Persistent []*Persistent
	// Size is the length of the pickle in bytes.
	Size int64
}

// Load reads the pickle that r starts with. One that is cut gives io.ErrUnexpectedEOF.
func Load(r io.Reader) (*Pickle, error) {
	m := machine{input: input{buffered: bufio.NewReaderSize(r, longestString)}}
	return m.load(MaxOpcodes)
}

// Observer is told of the objects that LoadFile reads. Its errors end the reading.
type Observer interface {
	// Called returns what stands for the result of a call, which may be the call itself.
	Called(call *Object) (any, error)
	// Built is told that an object has got its state, and where the pickle goes on.
	// It returns how many bytes there are no part of the pickle.
	Built(o *Object, offset int64) (extra int64, err error)
}

// LoadFile is Load for a pickle that holds its tensors' values, and so may be of any size.
// It says where each string of bytes lies. It gives up early on a file that is mostly opcodes.
func LoadFile(f io.ReaderAt, size int64, observer Observer) (*Pickle, error) {
	const forAnyFile, bytesPerOpcode = 100_000, 64
	file := io.NewSectionReader(f, 0, size)
	m := machine{input: input{buffered: bufio.NewReaderSize(file, longestString), file: file}, observer: observer}
	return m.load(int(min(forAnyFile+size/bytesPerOpcode, MaxOpcodes)))
}

func (m *machine) load(mostOpcodes int) (*Pickle, error) {
	for ; m.opcodes < mostOpcodes; m.opcodes++ {
		var root any
		op := byte(m.unsigned(1))
		if op == opStop {
			root = m.pop()
		} else {
			m.run(op, m.unsigned(operandWidths[op]))
		}
		if m.err != nil {
			return nil, m.err
		} else if op == opStop {
			return &Pickle{Root: root, Persistent: m.persistent, Size: m.size}, nil
		}
	}
	return nil, ErrBeyond
}

type machine struct {
	input
	observer   Observer // may be nil
	opcodes    int
	stack      []any
	marks      []int
	memo       []any
	persistent []*Persistent
}

func (m *machine) run(op byte, operand uint64) {
	const newestProtocol = 5
	switch op {
	case opProto:
		if operand > newestProtocol {
			m.fail(ErrBeyond)
		}
	case opFrame, opReadOnlyBuffer:
	case opMark:
		m.marks = append(m.marks, len(m.stack))
	case opPop:
		if len(m.marks) > 0 && len(m.stack) == m.floor() {
			m.popMark()
		} else {
			m.pop()
		}
	case opPopMark:
		m.popMark()
	case opMemoize:
		m.remember(uint64(len(m.memo)))
	case opBinPut, opLongBinPut:
		m.remember(operand)
	case opPut:
		m.remember(m.memoKey())
	case opAppend:
		m.extend(m.popSome(1))
	case opAppends, opAddItems:
		m.extend(m.popMark())
	case opSetItem:
		m.update(m.popSome(2))
	case opSetItems:
		m.update(m.popMark())
	case opBuild:
		state := m.pop()
		if object, ok := m.top().(*Object); ok {
			object.State = state
			m.built(object)
		}
	case opDict:
		pairs := m.popMark()
		m.stack = append(m.stack, &Dict{})
		m.update(pairs)
	default:
		value := m.value(op, operand)
		m.stack = append(m.stack, value)
	}
}

// value runs an opcode that pushes one value.
func (m *machine) value(op byte, operand uint64) any {
	switch op {
	case opNone:
		return nil
	case opNewTrue, opNewFalse:
		return op == opNewTrue
	case opBinInt1, opBinInt2:
		return int64(operand)
	case opBinInt:
		return int64(int32(operand))
	case opLong1, opLong4:
		return m.signed(operand)
	case opInt, opLong:
		return m.decimal()
	case opFloat:
		m.line()
		return Opaque{}
	case opBinFloat, opExt1, opExt2, opExt4, opNextBuffer:
		return Opaque{}
	case opString:
		return strings.Trim(m.line(), `'"`)
	case opUnicode:
		return m.line()
	case opShortBinUnicode, opBinUnicode, opBinUnicode8:
		return m.text(operand)
	case opShortBinString, opBinString, opShortBinBytes, opBinBytes, opBinBytes8, opByteArray8:
		return m.bytes(operand)
	case opEmptyTuple, opEmptyList, opEmptySet:
		return &List{}
	case opTuple1, opTuple2, opTuple3:
		return &List{m.popSome(int(op-opTuple1) + 1)}
	case opTuple, opList, opFrozenSet:
		return &List{m.popMark()}
	case opEmptyDict:
		return &Dict{}
	case opDup:
		return m.top()
	case opBinGet, opLongBinGet:
		return m.recall(operand)
	case opGet:
		return m.recall(m.memoKey())
	case opPersID:
		return m.refer(m.line())
	case opBinPersID:
		return m.refer(m.pop())
	}
	return m.object(op)
}

// object runs an opcode that would import or call something.
func (m *machine) object(op byte) any {
	switch op {
	case opGlobal:
		return global(m.line(), m.line())
	case opStackGlobal:
		name, _ := m.pop().(string)
		module, _ := m.pop().(string)
		return global(module, name)
	case opNewObjEx:
		m.pop()
		fallthrough
	case opReduce, opNewObj:
		args := m.pop()
		return m.called(&Object{Callable: m.pop(), Args: args})
	case opInst:
		return &Object{Callable: m.object(opGlobal), Args: &List{m.popMark()}}
	case opObj:
		items := m.popMark()
		return &Object{Callable: Item(items, 0), Args: &List{items[min(1, len(items)):]}}
	}
	m.malformed(fmt.Sprintf("unknown opcode %#02x", op))
	return nil
}

func (m *machine) called(call *Object) any {
	if m.observer == nil || m.err != nil {
		return call
	}
	result, err := m.observer.Called(call)
	m.fail(err)
	return result
}

func (m *machine) built(o *Object) {
	if m.observer == nil || m.err != nil {
		return
	}
	extra, err := m.observer.Built(o, m.size)
	if m.fail(err); extra > 0 {
		m.pass(uint64(extra))
	}
}

// global keeps only a name that is short, as the memo can repeat it cheaply, and fit for a message.
func global(module, name string) any {
	const longest = 200
	if len(module)+len(name) > longest || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return Opaque{}
	}
	return Global(module + "." + name)
}

func (m *machine) malformed(cause string) {
	m.fail(fmt.Errorf("%w (%s before byte %d)", ErrMalformed, cause, m.size))
}

func (m *machine) refer(id any) *Persistent {
	reference := &Persistent{id}
	m.persistent = append(m.persistent, reference)
	return reference
}

// floor is the height of the stack at the last mark, below which nothing may be taken.
func (m *machine) floor() int {
	if len(m.marks) == 0 {
		return 0
	}
	return m.marks[len(m.marks)-1]
}

func (m *machine) has(n int) bool {
	if len(m.stack)-m.floor() < n {
		m.malformed("missing value")
	}
	return m.err == nil
}

func (m *machine) top() any {
	if !m.has(1) {
		return nil
	}
	return m.stack[len(m.stack)-1]
}

func (m *machine) pop() any {
	value := m.top()
	if m.err == nil {
		m.stack = m.stack[:len(m.stack)-1]
	}
	return value
}

func (m *machine) popSome(n int) []any {
	if !m.has(n) {
		return nil
	}
	height := len(m.stack) - n
	items := slices.Clone(m.stack[height:])
	m.stack = m.stack[:height]
	return items
}

func (m *machine) popMark() []any {
	if len(m.marks) == 0 {
		m.malformed("missing mark")
		return nil
	}
	items := m.popSome(len(m.stack) - m.floor())
	m.marks = m.marks[:len(m.marks)-1]
	return items
}

func (m *machine) extend(items []any) {
	switch target := m.top().(type) {
	case *List:
		target.Items = append(target.Items, items...)
	case *Object:
		target.Items = append(target.Items, items...)
	}
}

func (m *machine) update(pairs []any) {
	if len(pairs)%2 != 0 {
		m.malformed("key without a value")
		return
	}
	switch target := m.top().(type) {
	case *Dict:
		target.Pairs = append(target.Pairs, pairs...)
	case *Object:
		target.Pairs = append(target.Pairs, pairs...)
	}
}

func (m *machine) memoKey() uint64 {
	key, ok := m.decimal().(int64)
	if !ok {
		m.malformed("invalid memo key")
	}
	return uint64(key)
}

func (m *machine) remember(key uint64) {
	// Writers count keys up from 0 or 1, so a slice serves.
	const slack = 256
	if key > uint64(m.opcodes+slack) {
		m.fail(ErrBeyond)
		return
	}
	for uint64(len(m.memo)) <= key {
		m.memo = append(m.memo, nil)
	}
	m.memo[key] = m.top()
}

func (m *machine) recall(key uint64) any {
	if key >= uint64(len(m.memo)) {
		m.malformed("unknown memo key")
		return nil
	}
	return m.memo[key]
}
