package batch

import "tensorfs/store/internal/storage/object"

// ClaimAllBut leaves the batch room for only n more objects.
func (b *Batch) ClaimAllBut(n int) {
	for i := range maxClaims - n {
		b.claim(object.ChunkKey(object.ID{byte(i), byte(i >> 8), byte(i >> 16)}))
	}
}
