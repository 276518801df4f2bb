package load

import (
	"fmt"
	"strings"
	"syscall"

	"agentsuite-provider/internal/cageforge"
	"agentsuite-provider/internal/callerfile"
	"agentsuite-provider/internal/plan"
)

// ProfileOptions are the Cageforge flags, as typed.
type ProfileOptions struct {
	Cageforge, Profile, Preset string
	Workspaces, Ceilings       []string
	ExternalSandbox            bool
}

func (o ProfileOptions) validate() error {
	switch {
	case o.Cageforge != "" && o.Preset != "":
		return usage("--cageforge and --preset each give the profile", "keep one; --ceiling FILE limits either")
	case o.Cageforge == "" && o.Profile != "":
		return usage("--profile names a profile in a file, but there is none", "give --cageforge FILE too, or use --preset")
	case o.Cageforge == "" && o.Preset == "" && (len(o.Workspaces)+len(o.Ceilings) > 0 || o.ExternalSandbox):
		return usage("--workspace, --ceiling and --external-sandbox apply to a profile, but there is none", "give --cageforge FILE or --preset NAME too")
	}
	return nil
}

// addProfile comes last, since a profile's meaning depends on what else applies.
func (s *Set) addProfile(files *callerfile.Table, o ProfileOptions) error {
	if err := o.validate(); err != nil || o.Cageforge == "" && o.Preset == "" {
		return err
	}
	reader := profileReader{files: files, read: map[string][]byte{}}
	var profile cageforge.Profile
	var err error
	if o.Preset != "" {
		reader.policies = append(reader.policies, Policy{Source: "--preset " + o.Preset, Format: profileFormat})
		profile, err = cageforge.Preset(o.Preset)
	} else {
		profile, err = reader.load(o.Cageforge, o.Profile)
	}
	ceilings := make([]cageforge.Profile, len(o.Ceilings))
	for i := 0; i < len(ceilings) && err == nil; i++ {
		ceilings[i], err = reader.load(splitCeiling(o.Ceilings[i]))
	}
	if err != nil {
		return err
	}
	context := cageforge.Context{
		Env: s.Command.Env, Argv: s.Command.Argv, ExternalSandbox: o.ExternalSandbox,
		OtherNetworkPolicy: len(s.Plan.Egress)+len(s.Plan.Domains) > 0, OtherGateway: len(s.Plan.Domains) > 0,
	}
	if context.Dir = s.Command.Dir; context.Dir == "" {
		if context.Dir, err = syscall.Getwd(); err != nil {
			return fmt.Errorf("find the working directory: %w", err)
		}
	}
	if context.Workspaces, err = absolutes("--workspace", o.Workspaces); err != nil {
		return err
	}
	launch, err := cageforge.Resolve(profile, ceilings, context)
	if err != nil {
		return err
	}
	// A daemon behind a host socket would act outside the other policies. They
	// close those sockets, and adding a profile must not loosen them.
	if len(s.Policies) > 0 {
		s.Plan.Sockets = append(s.Plan.Sockets, plan.SocketLayer{Source: s.Policies[0].Source})
	}
	s.Plan, s.Policies = s.Plan.Intersect(launch.Plan), append(s.Policies, reader.policies...)
	s.Unenforceable = launch.Unenforceable
	s.Command.Argv, s.Command.Env, s.Command.Timeout, s.Command.NullStreams = launch.Argv, launch.Env, launch.Timeout, launch.NullStreams
	if launch.Dir != "" {
		s.Command.Dir = launch.Dir
	}
	return nil
}

const profileFormat = "cageforge"

// profileReader reads each file once: a profile and its ceiling may share a pipe.
type profileReader struct {
	files    *callerfile.Table
	read     map[string][]byte
	policies []Policy
}

func (r *profileReader) load(file, profile string) (cageforge.Profile, error) {
	data, ok := r.read[file]
	if !ok {
		var err error
		if data, err = readFile(r.files, file, cageforge.MaxBytes); err != nil {
			return cageforge.Profile{}, err
		}
		r.read[file] = data
	}
	r.policies = append(r.policies, Policy{Source: strings.TrimSuffix(file+":"+profile, ":"), Format: profileFormat})
	return cageforge.Load(file, data, profile)
}

// splitCeiling parses FILE[:PROFILE] by its spelling alone. Were it to ask
// which file exists, an earlier command could change the answer.
func splitCeiling(value string) (file, profile string) {
	i := strings.LastIndexByte(value, ':')
	if i < 0 || strings.ContainsAny(value[i:], "/.") {
		return value, ""
	}
	return value[:i], value[i+1:]
}
