package remote_test

import (
	"fmt"
	"testing"
	"time"

	"tensorfs/store"
	"tensorfs/store/internal/folder/stub"
)

func TestAPushThatLeavesOutFoldersIsIncomplete(t *testing.T) {
	a, at := newMachine(t), newBucket(t)
	a.add("m", note("text"))
	a.absorb("/data", "x.npy", sharedTensor)
	wantText(t, fmt.Sprint(must(a.tryPush(at)).Problems), "@folder", "--no-folders")
	want(t, "names", a.namesAt(at), "m")
	a.push(at, "m")
	a.complete(a.Push(t.Context(), at, store.TransferOptions{NoFolders: true}))
	want(t, "copies of the folder's file", at.copiesOf(sharedTensor), 0)
}

func TestAPullSparesWhatAStoreHasSetForItsFolders(t *testing.T) {
	for _, kind := range []string{stub.FolderKind, stub.FileKind} {
		inFakeTime(t, func(t *testing.T) {
			here, there, standby, at := newMachine(t), newMachine(t), newMachine(t), newBucket(t)
			here.set(kind, "k", "mine")
			for _, value := range []string{"theirs", "changed"} {
				time.Sleep(time.Minute)
				there.set(kind, "k", value)
				there.push(at, "@folder")
				want(t, "items pulled", here.pull(at, "@folder").Items, 0)
				here.wantItem(kind, "k", "mine")
				standby.pull(at, "@folder")
				standby.wantItem(kind, "k", value)
			}
			standby.set(kind, "k", "taken over")
			time.Sleep(time.Minute)
			there.set(kind, "k", "too late")
			there.push(at, "@folder")
			standby.pull(at, "@folder")
			standby.wantItem(kind, "k", "taken over")
		})
	}
}
