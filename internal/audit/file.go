package audit

import "os"

// File appends to whichever file has a path now, so it needs no signal after a rotation.
// It is not buffered, and is for one goroutine.
type File struct {
	path string
	file *os.File
	info os.FileInfo
}

// OpenFile makes the file if there is none.
func OpenFile(path string) (*File, error) {
	f := &File{path: path}
	return f, f.reopen()
}

func (f *File) reopen() error {
	file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if f.file != nil {
		_ = f.file.Close() // Nothing is buffered.
	}
	f.file = file
	f.info, err = file.Stat()
	return err
}

func (f *File) Write(p []byte) (int, error) {
	if now, err := os.Stat(f.path); err != nil || !os.SameFile(now, f.info) {
		if err := f.reopen(); err != nil {
			return 0, err
		}
	}
	return f.file.Write(p)
}
