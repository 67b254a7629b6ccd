package download

import (
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
)

// ErrChecksum means that a file is not the one that was expected.
var ErrChecksum = errors.New("its content does not match its checksum")

// Checksum hashes a file as it is written.
type Checksum struct {
	want    string
	missing int64 // bytes
	sha256  hash.Hash
	git     hash.Hash
}

// NewChecksum expects a file of that size and sum. The sum is in hex: a SHA-256,
// git's SHA-1, or empty where only the size is known.
func NewChecksum(sum string, size int64) *Checksum {
	c := &Checksum{want: sum, missing: size, sha256: sha256.New()}
	if len(sum) == 2*sha1.Size {
		c.git = sha1.New()
		fmt.Fprintf(c.git, "blob %d\x00", size)
	}
	return c
}

func (c *Checksum) Write(p []byte) (int, error) {
	c.sha256.Write(p)
	if c.git != nil {
		c.git.Write(p)
	}
	c.missing -= int64(len(p))
	return len(p), nil
}

// Digest returns "sha256:<hex>" if the expected file was written, or ErrChecksum.
func (c *Checksum) Digest() (string, error) {
	checked := c.sha256
	if c.git != nil {
		checked = c.git
	}
	matches := c.want == "" || c.want == fmt.Sprintf("%x", checked.Sum(nil))
	if !matches || c.missing != 0 {
		return "", ErrChecksum
	}
	return fmt.Sprintf("sha256:%x", c.sha256.Sum(nil)), nil
}
