package install

import (
	"archive/tar"
	"archive/zip"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// maxUnpacked is several times the largest release.
const maxUnpacked = 16 << 30

// unpack adds an archive's files to dir, without the one folder that may wrap them.
func unpack(archive string, isZip bool, dir string) error {
	staging := dir + ".unpacking"
	defer os.RemoveAll(staging)
	if err := errors.Join(os.RemoveAll(staging), os.Mkdir(staging, 0o755), os.MkdirAll(dir, 0o755)); err != nil {
		return err
	}
	root, err := os.OpenRoot(staging)
	if err != nil {
		return err
	}
	u := unpacker{root: root, room: maxUnpacked}
	if isZip {
		err = u.zip(archive)
	} else {
		err = u.tar(archive)
	}
	if err := errors.Join(err, root.Close()); err != nil {
		return err
	}
	from := staging
	entries, err := os.ReadDir(from)
	if len(entries) == 1 && entries[0].IsDir() {
		from = filepath.Join(from, entries[0].Name())
		entries, err = os.ReadDir(from)
	}
	for _, entry := range entries {
		err = errors.Join(err, os.Rename(filepath.Join(from, entry.Name()), filepath.Join(dir, entry.Name())))
	}
	return err
}

// unpacker writes through an os.Root, which no name and no link can lead out of.
type unpacker struct {
	root *os.Root
	room int64
}

func (u *unpacker) tar(archive string) error {
	f, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer f.Close()
	plain, err := gzip.NewReader(f)
	if err != nil {
		return err
	}
	for files := tar.NewReader(plain); ; {
		header, err := files.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
		case header.Typeflag == tar.TypeLink:
			err = u.root.Link(header.Linkname, header.Name)
		case header.Typeflag == tar.TypeSymlink:
			err = u.add(header.Name, fs.ModeSymlink, strings.NewReader(header.Linkname))
		case header.Typeflag != tar.TypeXGlobalHeader:
			err = u.add(header.Name, header.FileInfo().Mode(), files)
		}
		if err != nil {
			return err
		}
	}
}

func (u *unpacker) zip(archive string) error {
	files, err := zip.OpenReader(archive)
	if err != nil {
		return err
	}
	defer files.Close()
	for _, file := range files.File {
		content, err := file.Open()
		if err != nil {
			return err
		}
		if err := errors.Join(u.add(file.Name, file.Mode(), content), content.Close()); err != nil {
			return err
		}
	}
	return nil
}

// add writes one entry. The content of a symbolic link is its target.
func (u *unpacker) add(name string, mode fs.FileMode, content io.Reader) error {
	if !filepath.IsLocal(name) {
		return fmt.Errorf("%s lies outside the archive", name)
	}
	if mode.IsDir() {
		return u.root.MkdirAll(filepath.Clean(name), 0o755)
	}
	if err := u.root.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	switch mode.Type() {
	case fs.ModeSymlink:
		target, err := io.ReadAll(io.LimitReader(content, 4096))
		if err != nil {
			return err
		}
		// The files move up a level afterwards, so a link may only point downwards.
		if !filepath.IsLocal(string(target)) || strings.Contains(string(target), "..") {
			return fmt.Errorf("%s points outside its folder", name)
		}
		return u.root.Symlink(string(target), name)
	case 0:
		f, err := u.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode&0o755|0o600)
		if err != nil {
			return err
		}
		n, err := io.Copy(f, io.LimitReader(content, u.room))
		u.room -= n
		if u.room == 0 {
			err = errors.New("it is larger than any release")
		}
		return errors.Join(err, f.Sync(), f.Close())
	}
	return fmt.Errorf("%s is not a file, a folder or a link", name)
}
