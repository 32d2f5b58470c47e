package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
)

// ask returns nil if the user says yes. instead names the flags that say so where there is no terminal.
func ask(cmd *cobra.Command, cluster kube.Cluster, question, instead string) error {
	if file, ok := cmd.InOrStdin().(*os.File); !ok || !term.IsTerminal(int(file.Fd())) {
		return errors.New("nothing was written, because there is no terminal to ask on; pass " + instead)
	}
	_, _ = fmt.Fprint(cmd.ErrOrStderr(), plaintext.Line(question+" on cluster "+cluster.Name)+"? [y/N] ")
	answer, _ := bufio.NewReader(interruptible(cmd.Context(), cmd.InOrStdin())).ReadString('\n') // No answer is no.
	answer = strings.ToLower(strings.TrimSpace(answer))
	if answer != "y" && answer != "yes" {
		return errors.New("nothing was written")
	}
	return nil
}
