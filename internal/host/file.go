package host

import (
	"errors"
	"os"
	"path/filepath"
)

// ReplaceFile puts data at path, whole or not at all and readable only by its
// owner, and makes its folder if need be. A killed process leaves at worst a
// file whose name ends in ".tmp". Unlike the atomic-file libraries it does not
// wait for the disk, because streams stand still while a conversation is saved.
// So it suits only what can be made again.
func ReplaceFile(path string, data []byte) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(dir, filepath.Base(path)+".*.tmp")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(data)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
