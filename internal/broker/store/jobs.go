package store

import (
	"encoding/binary"
	"errors"

	bolt "go.etcd.io/bbolt"

	"agentsuite-provider/internal/broker/api"
)

// Each job is a bucket with these keys, so its state is read without its output.
const (
	stateKey  = "state"
	outputKey = "output"
)

// PutJob records a job, and drops the uid's oldest finished one past the limit.
func (t Tx) PutJob(uid uint32, job api.Job, output api.Content) error {
	jobs, err := t.own(jobBucket, uid)
	if err != nil {
		return err
	}
	b, err := jobs.CreateBucketIfNotExists([]byte(job.ID))
	if err != nil {
		return err
	}
	if err := errors.Join(put(b, []byte(stateKey), job), put(b, []byte(outputKey), output)); err != nil {
		return err
	}
	var oldest api.Job
	finished := 0
	err = eachJob(jobs, func(_ *bolt.Bucket, other api.Job) error {
		if other.State == api.Running || other.ID == job.ID {
			return nil
		}
		if finished++; finished == 1 || other.Started.Before(oldest.Started) {
			oldest = other
		}
		return nil
	})
	if err != nil || finished < t.limits.Jobs {
		return err
	}
	return jobs.DeleteBucket([]byte(oldest.ID))
}

// Job returns the state of one of a uid's jobs.
func (t Tx) Job(uid uint32, id string) (api.Job, error) {
	return jobPart[api.Job](t, uid, id, stateKey)
}

// Output returns the output of one of a uid's finished jobs.
func (t Tx) Output(uid uint32, id string) (api.Content, error) {
	return jobPart[api.Content](t, uid, id, outputKey)
}

func jobPart[T any](t Tx, uid uint32, id, key string) (part T, err error) {
	jobs, err := t.own(jobBucket, uid)
	found := false
	if jobs != nil {
		part, found, err = get[T](jobs.Bucket([]byte(id)), []byte(key))
	}
	if err == nil && !found {
		err = api.Errorf(api.NotFound, "there is no job %.64q among your latest %d", id, t.limits.Jobs)
	}
	return part, err
}

// EndRunningJobs marks the jobs that an earlier broker left running.
func (t Tx) EndRunningJobs(detail string) error {
	all := t.bucket(jobBucket)
	return all.ForEachBucket(func(uid []byte) error {
		return eachJob(all.Bucket(uid), func(b *bolt.Bucket, job api.Job) error {
			if job.State != api.Running {
				return nil
			}
			job.State, job.Detail = api.Ended, detail
			record := api.Record{UID: binary.BigEndian.Uint32(uid), Operation: "job.end", Target: job.ID, Outcome: "ok", Detail: detail}
			return errors.Join(put(b, []byte(stateKey), job), t.Audit(Action, record))
		})
	})
}

func eachJob(jobs *bolt.Bucket, visit func(*bolt.Bucket, api.Job) error) error {
	return jobs.ForEachBucket(func(id []byte) error {
		b := jobs.Bucket(id)
		job, _, err := get[api.Job](b, []byte(stateKey))
		if err != nil {
			return err
		}
		return visit(b, job)
	})
}
