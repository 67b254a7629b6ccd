package install

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// official installs the first kind of build that the system can run, and that
// generates on the GPU that it is for. One that was asked for by name is tried
// whatever the system lacks, and need not see a GPU.
func (in *installer) official(ctx context.Context, asked string) (Build, error) {
	s := examine(ctx, in.machine)
	kinds := []string{asked}
	if asked == "" {
		kinds = s.kinds()
	}
	var passedOver []error
	for _, kind := range kinds {
		v, found := s.variant(kind)
		if !found {
			passedOver = append(passedOver, fmt.Errorf("%s has no %s build for %s/%s", Release, kind, s.os, s.arch))
			continue
		}
		lack := s.check(v)
		if lack != nil {
			lack = fmt.Errorf("the %s build: %w", kind, lack)
			in.say("%v", lack)
			passedOver = append(passedOver, lack)
		}
		if lack != nil && asked == "" {
			continue
		}
		// Either CUDA build is as good as the other.
		notes := passedOverNotes(passedOver...)
		if v.isCUDA() || asked != "" {
			notes = nil
		}
		build, err := in.officialVariant(ctx, v, asked == "" && kind != "cpu", notes)
		if err == nil {
			return build, nil
		}
		err = fmt.Errorf("the %s build: %w", kind, err)
		passedOver = append(passedOver, err)
		if _, unusable := errors.AsType[*unusableError](err); !unusable || ctx.Err() != nil {
			break
		}
		in.say("%v", err)
	}
	return Build{}, errors.Join(passedOver...)
}

func (in *installer) officialVariant(ctx context.Context, v variant, needsGPU bool, notes []string) (Build, error) {
	if strings.Contains(v.name, "*") {
		archive, err := in.lookUp(ctx, v.archives()[0])
		if err != nil {
			return Build{}, err
		}
		v.name = strings.TrimSuffix(strings.TrimPrefix(archive.Name, archivePrefix), v.extension())
	}
	r := receipt{Source: Official, Variant: v.name, Server: serverName(), Notes: notes}
	r.dir = filepath.Join(enginesDir(in.home), Release+"-"+v.name)
	return in.adopt(ctx, r, needsGPU, func() error { return in.fetch(ctx, v.archives(), r.dir) })
}

// fetch unpacks the archives side by side into dir.
func (in *installer) fetch(ctx context.Context, names []string, dir string) error {
	var archives []asset
	for _, name := range names {
		archive, err := in.lookUp(ctx, name)
		if err != nil {
			return err
		}
		archives = append(archives, archive)
	}
	// Every archive is downloaded to the same path. The lock makes that safe, and
	// it overwrites what a killed run left.
	file := filepath.Join(enginesDir(in.home), "download")
	defer os.Remove(file)
	for _, archive := range archives {
		if err := in.download(ctx, archive, file); err != nil {
			return fmt.Errorf("download %s: %w", archive.Name, err)
		}
		in.say("unpacking %s", archive.Name)
		if err := unpack(file, strings.HasSuffix(archive.Name, ".zip"), dir); err != nil {
			return fmt.Errorf("unpack %s: %w", archive.Name, err)
		}
	}
	return nil
}

func (m machine) variant(kind string) (variant, bool) {
	i := slices.IndexFunc(variants, func(v variant) bool { return v.os == m.os && v.arch == m.arch && v.kind == kind })
	if i < 0 {
		return variant{}, false
	}
	return variants[i], true
}
