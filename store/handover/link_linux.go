package handover

import (
	"encoding/binary"
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// Verb says what a Message wants.
type Verb uint8

const (
	// Keep comes with a file to hold under a Name, in the place of any other.
	Keep Verb = iota + 1
	// Drop closes the file of a Name, and DropMount all files of its mount.
	Drop
	DropMount
	// Ready, whose ID is a Format, asks for all files. They come as Keeps, and then Start.
	// A new worker says it to its keeper, and a new keeper to the one before.
	Ready
	Start
	// Alive is a worker's heartbeat.
	Alive
	// Stop has a worker finish what it can in a moment, and leave the rest to the next.
	Stop
	// Quit has the keeper end, and with it any mount.
	Quit
	// Restart comes with a program, from which the keeper starts the next one. The answer is Start, once that has the files.
	// An ID other than 0 limits it to a keeper that runs the program whose path has that hash.
	Restart
	// Refuse is the answer to a Ready or a Restart that has changed nothing.
	Refuse
)

// Name is that of a kept file. Mount 0 stands for the daemon itself.
type Name struct {
	Mount uint64
	Key
}

// Message is what a Link carries. One with the Verb Keep or Restart has a File.
type Message struct {
	Verb Verb
	Name
	File int
}

// Link is a blocking socket of the type SOCK_SEQPACKET. A file that is on its way stays open, whoever dies.
type Link int

// NewLink returns both ends.
func NewLink() (ours, theirs Link, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	return Link(pair[0]), Link(pair[1]), err
}

// Close ends the link.
func (l Link) Close() { _ = unix.Close(int(l)) }

const messageSize = 18

// Send leaves m.File open.
func (l Link) Send(m Message) error {
	data := append(make([]byte, 0, messageSize), byte(m.Verb), byte(m.Kind))
	data = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(data, m.Mount), m.ID)
	var rights []byte
	if m.Verb == Keep || m.Verb == Restart {
		rights = unix.UnixRights(m.File)
	}
	for {
		if err := unix.Sendmsg(int(l), data, rights, nil, unix.MSG_NOSIGNAL); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// Say sends a Message that has no more than an ID.
func (l Link) Say(verb Verb, id uint64) error {
	return l.Send(Message{Verb: verb, Name: Name{Key: Key{ID: id}}})
}

// Receive fails with io.EOF once the other end is closed and all has been read.
func (l Link) Receive() (Message, error) { return l.receive(0) }

// TryReceive fails with EAGAIN where Receive would wait.
func (l Link) TryReceive() (Message, error) { return l.receive(unix.MSG_DONTWAIT) }

func (l Link) receive(flags int) (Message, error) {
	data, rights := make([]byte, messageSize), make([]byte, unix.CmsgSpace(4))
	size, rightsSize, _, _, err := unix.Recvmsg(int(l), data, rights, flags|unix.MSG_CMSG_CLOEXEC)
	switch {
	// A reset only says that the other end has left something unread. What it has sent follows.
	case errors.Is(err, unix.EINTR), errors.Is(err, unix.ECONNRESET):
		return l.receive(flags)
	case err != nil:
		return Message{}, err
	case size < messageSize:
		return Message{}, io.EOF
	}
	key := Key{Kind(data[1]), binary.LittleEndian.Uint64(data[10:])}
	return Message{Verb(data[0]), Name{binary.LittleEndian.Uint64(data[2:]), key}, FileIn(rights[:rightsSize])}, nil
}

// FileIn returns the descriptor in the control data of a socket's message, or NoFile.
func FileIn(rights []byte) int {
	if messages, _ := unix.ParseSocketControlMessage(rights); len(messages) == 1 {
		if files, _ := unix.ParseUnixRights(&messages[0]); len(files) == 1 {
			return files[0]
		}
	}
	return NoFile
}

// Files are descriptors that are kept.
type Files map[Name]int

// ErrRefused occurs when the other end of a Link has another Format.
var ErrRefused = errors.New("this tensorfs cannot take over the mounts of the one that is running")

// AskForFiles says Ready, and returns what comes.
func (l Link) AskForFiles() (Files, error) {
	if err := l.Say(Ready, Format); err != nil {
		return nil, err
	}
	for files := (Files{}); ; {
		switch m, err := l.Receive(); {
		case err != nil:
			return nil, err
		case m.Verb == Start:
			return files, nil
		case m.Verb == Refuse:
			return nil, ErrRefused
		case m.File != NoFile: // a process that has too many open gets none
			files[m.Name] = m.File
		}
	}
}

// SendFiles answers a Ready.
func (l Link) SendFiles(files Files) error {
	for name, file := range files {
		if err := l.Send(Message{Keep, name, file}); err != nil {
			return err
		}
	}
	return l.Say(Start, 0)
}
